"""Tables, run directories, the cache, and the schemas of what is stored."""
