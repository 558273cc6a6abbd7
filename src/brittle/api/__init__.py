"""The library's functions, one file each. The command is a thin layer over them."""
