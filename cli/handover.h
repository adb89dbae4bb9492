/* Living beside OpenFL's own program, which is also called fx. */
#ifndef FX_CLI_HANDOVER_H
#define FX_CLI_HANDOVER_H

#include "core/base/error.h"

/* True for a command that only OpenFL has. `verb` may be NULL. */
bool cli_belongs_to_openfl(const char *group, const char *verb);

/* Becomes the next fx on PATH that is not this program. It returns only to say that there is none,
 * and that `what` is OpenFL's. `argv` starts with the program's name. */
fx_status cli_hand_over(char **argv, const char *what, fx_error *err);

#endif
