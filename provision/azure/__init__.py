"""Sign-in and one adapter per Azure service. SDK types and exceptions stop here."""
