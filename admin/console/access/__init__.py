"""Who may use the console: accounts, logins and the check before every route."""
