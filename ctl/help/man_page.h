/* The manual page egressctl(1), made from the tables of commands. */
#pragma once

#include <stdio.h>

void manual_print(FILE *stream);
