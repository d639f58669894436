tools: all
