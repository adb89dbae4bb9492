/* The table of commands, and what --help prints of it. */
#ifndef FX_CLI_COMMANDS_H
#define FX_CLI_COMMANDS_H

#include "cli/session/command.h"

/* Ends with NULL. */
extern const cli_command *const cli_commands[];

fx_label cli_command_name(const cli_command *command);
/* `verb` may be NULL. Leaves `command` NULL for a group without its verb. */
fx_status cli_find_command(const char *group, const char *verb, const cli_command **command,
                           fx_error *err);

/* `group` may be NULL, for all commands. */
void cli_help_overview(FILE *stream, const char *group);
void cli_help_command(const cli_command *command);

#endif
