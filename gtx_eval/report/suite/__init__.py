"""The leaderboard of a suite: its rows, its tables, its page and its publication."""
