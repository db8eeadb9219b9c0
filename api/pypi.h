/* What the files of the PyPI reader share. */
#pragma once

#include "api/package.h"

/* PEP 440. Versions that are equal, such as 1.0 and 1.0.0, get the same spelling. */
bool pypi_spell_version(struct slice version, struct buffer *out);

/* Splits the name of a wheel or of a source archive. */
bool pypi_read_filename(struct slice file, struct slice *name, struct slice *version);

/* The simple index, as JSON (PEP 691) or HTML (PEP 503). */
bool pypi_read_index(const struct package_index *index, struct releases *releases,
                     struct diag *diag);
void pypi_filter_index(const struct package_index *index, struct index_filter *filter);
