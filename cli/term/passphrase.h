/* Asks for a passphrase on the terminal, without echo. */
#ifndef FX_CLI_TERM_PASSPHRASE_H
#define FX_CLI_TERM_PASSPHRASE_H

#include "core/keys/keyring.h"

fx_passphrase_prompt cli_ask_passphrase;

/* Turns the echo back on, if it is off. For a signal handler, before it dies. */
void cli_restore_echo(void);

#endif
