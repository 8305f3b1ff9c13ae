"""The list of search methods and the driver that runs any of them."""
