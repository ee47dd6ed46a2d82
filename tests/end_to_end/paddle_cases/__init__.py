"""Jobs that real Paddle builds, exports and trains. Only Paddle's Python imports this package."""
