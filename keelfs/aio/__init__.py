"""The client's calls and file objects for asyncio."""
