# Generated videos whose label needs a long-range comparison.
name: builtin
