"""Reports and actions for operators, and the commands on top of them."""
