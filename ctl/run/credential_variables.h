/* Tells which environment variables look like credentials. It is a guess, from names and shapes. */
#pragma once

#include "common/slice.h"

bool credential_suspected(struct slice name, struct slice value);
