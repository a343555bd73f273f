/* The families of operators, for registry.c: one line per source file. */
FAMILY(measure)
FAMILY(reshape)
FAMILY(restride)
FAMILY(concat)
FAMILY(generate)
FAMILY(gather)
FAMILY(mask)
