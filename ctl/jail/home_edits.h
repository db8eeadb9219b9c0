/* Changes to files of the private home, before the command starts. They are made inside the jail,
 * so nothing that an earlier command left there can lead them to the host's files. */
#pragma once

#include <jansson.h>

/* `edits` has an object for each path below $HOME, with any of these:
 *   remove    an object, whose keys leave the JSON file; or a text, for the whole file to go
 *   default   members to add where the file lacks them; or its text, if there is no file
 *   set       members to put in, at any depth; or its text
 * A key that is in "set" is not removed. A JSON file that ends up empty is removed.
 * Failures are printed as warnings. */
void home_edits_apply(json_t *edits);
