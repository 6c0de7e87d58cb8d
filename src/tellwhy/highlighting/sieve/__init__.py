"""The default highlighter: it chooses passages that were each read alone, and then words."""
