"""Jobs that join the packages below."""
