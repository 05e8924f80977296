"""What every route uses: the request's dependencies, templates and charts."""
