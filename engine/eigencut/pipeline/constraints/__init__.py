"""Labels that satisfy known labels, must-link pairs and cannot-link pairs."""
