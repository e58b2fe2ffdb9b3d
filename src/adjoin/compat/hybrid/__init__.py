"""TVM's hybrid scripts: loops that write elements, as stages and scans."""
