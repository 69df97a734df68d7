"""Methods that take a form and return an iterate."""
