"""Where the model will run: another device, a browser, a server."""
