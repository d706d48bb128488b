"""Fitting into Terraform that somebody else wrote. Code alone rarely says what it declares, so its plan is asked."""
