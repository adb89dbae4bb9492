/* File names. Results live in the arena, and are NULL when memory runs out. */
#ifndef FX_CORE_BASE_PATH_H
#define FX_CORE_BASE_PATH_H

#include <stdbool.h>
#include <sys/stat.h>

#include "core/base/arena.h"

const char *fx_path_base(const char *path);
/* With its dot; empty if there is none. */
const char *fx_path_extension(const char *path);
/* "." for a bare name. */
const char *fx_path_parent(fx_arena *arena, const char *path);
/* `name` as seen from `folder`; an absolute name is kept. */
const char *fx_path_join(fx_arena *arena, const char *folder, const char *name);

bool fx_path_exists(const char *path);
bool fx_path_is_file(const char *path);
bool fx_path_is_folder(const char *path);
bool fx_same_file(const struct stat *a, const struct stat *b);
/* True if both exist, and lead to one file. */
bool fx_path_same_file(const char *a, const char *b);
/* The same for files that need not exist yet: true if writing both would write one. */
bool fx_path_same_place(fx_arena *arena, const char *a, const char *b);

/* Creates the folder and any that lead to it. */
fx_status fx_path_make_folder(const char *path, fx_error *err);

#endif
