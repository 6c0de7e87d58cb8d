"""Any question about an unlabelled file: readers answer a sample, and teach a small model."""
