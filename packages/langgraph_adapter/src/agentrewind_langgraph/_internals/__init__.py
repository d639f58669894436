"""Every use of LangGraph's and LangChain's private API. The adapter's tests pin each behaviour."""

TESTED = {"langgraph": "1.3.6", "langchain": "1.7.1"}
