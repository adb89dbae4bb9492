/* Puts the library's messages into the words of the command line. */
#ifndef FX_CLI_SESSION_WORDING_H
#define FX_CLI_SESSION_WORDING_H

#include "core/base/text.h"

/* Turns each FX_OPTION, such as "the key_file option", into its flag, if a command has one. */
fx_line cli_with_flags(const char *text);

/* Prints a failure and its hint. */
void cli_report(const fx_error *err);

#endif
