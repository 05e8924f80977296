"""The only truth about what is owed: tables, migrations and the way to open them."""
