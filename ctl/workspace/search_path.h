/* Keeps egressctl from starting, outside the jail, a program that an earlier command left in the
 * workspace. A folder on PATH may lie there, as that of an active virtual environment does, and
 * egressctl starts nft and the tools of presets. */
#pragma once

/* Takes out of $PATH the folders in the working directory and in `workspace`, which may be NULL.
 * Returns what search_path_restore() takes over. */
char *search_path_narrow(const char *workspace);
void search_path_restore(char *saved);
