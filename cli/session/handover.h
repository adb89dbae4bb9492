/* Living beside OpenFL's own program, which is also called fx. */
#ifndef FX_CLI_SESSION_HANDOVER_H
#define FX_CLI_SESSION_HANDOVER_H

#include "core/base/error.h"

/* True for a command that OpenFL has. `verb` may be NULL. */
bool cli_openfl_has(const char *group, const char *verb);
/* True for a template that the installed OpenFL has. Where fx cannot see those, it leaves OpenFL to
 * judge any name that is not a slip for one of its own. */
bool cli_template_belongs_to_openfl(const char *name);

typedef fx_status cli_prepare_fn(char **argv, fx_error *err);

/* Becomes the installed OpenFL's fx, or else the next on PATH that is not this program. It returns
 * only to say that there is none, and that `what` is OpenFL's. `argv` starts with the program's
 * name. `prepare` may be NULL; it runs once, after an fx was found, and its failure ends the
 * matter. */
fx_status cli_hand_over(char **argv, const char *what, cli_prepare_fn *prepare, fx_error *err);

#endif
