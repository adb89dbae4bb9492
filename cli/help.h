/* What --help prints. */
#ifndef FX_CLI_HELP_H
#define FX_CLI_HELP_H

#include "cli/commands.h"

/* `group` may be NULL, for all commands. */
void cli_help_overview(FILE *stream, const char *group);
void cli_help_command(const cli_command *command);

#endif
