"""The built-in methods, written against the public names of `sdkt_plugin` alone."""
