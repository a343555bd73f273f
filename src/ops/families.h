/* The families of operators, for registry.c: one line per source file. */
