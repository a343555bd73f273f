/* The types of ports and of values, as a program reads them. */
#pragma once

#include "table.h"

OrtStatus *type_of_port(const onnxrun_port *port, OrtTypeInfo **result);

/* The two number their element types differently from 24 on. */
unsigned element_to_ort(onnxrun_type type);
onnxrun_type element_from_ort(unsigned type);
