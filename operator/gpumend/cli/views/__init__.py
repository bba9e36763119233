"""What the commands show. Each view builds one structure, which is printed as text or JSON. None does I/O."""
