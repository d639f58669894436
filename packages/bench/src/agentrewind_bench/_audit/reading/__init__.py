"""From a file, as a program or a spreadsheet saved it, to checked attempts."""
