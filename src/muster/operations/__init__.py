"""What the commands do: each first decides, as data, and then acts. Nothing here prints."""
