"""Files that keep an account in git, where Terraform does not own it."""
