/* Reads a line straight into locked memory: stdio would keep a copy. */

#include <errno.h>
#include <stdatomic.h>
#include <stdio.h>
#include <termios.h>
#include <unistd.h>

#include "cli/term/term.h"

static struct termios with_echo;
static atomic_bool echo_is_off;

void cli_restore_echo(void)
{
    if (atomic_exchange(&echo_is_off, false))
        tcsetattr(STDIN_FILENO, TCSAFLUSH, &with_echo);
}

static fx_status read_line(fx_passphrase *passphrase, fx_error *err)
{
    for (size_t size = 0; size < sizeof passphrase->text;) {
        ssize_t got = read(STDIN_FILENO, passphrase->text + size, 1);
        if (got < 0 && errno != EINTR)
            return fx_fail_errno(err, FX_ERR_IO, "cannot read the passphrase");
        if (got == 0 || (got > 0 && passphrase->text[size] == '\n')) {
            passphrase->text[size] = '\0';
            return FX_OK;
        }
        size += got > 0;
    }
    return fx_passphrase_too_long(err);
}

fx_status cli_ask_passphrase(const char *question, fx_passphrase *passphrase, fx_error *err)
{
    if (tcgetattr(STDIN_FILENO, &with_echo) != 0)
        return fx_fail_errno(err, FX_ERR_IO, "cannot ask for a passphrase");
    struct termios silent = with_echo;
    silent.c_lflag &= ~(tcflag_t)ECHO;
    atomic_store(&echo_is_off, true);
    if (tcsetattr(STDIN_FILENO, TCSAFLUSH, &silent) != 0)
        return fx_fail_errno(err, FX_ERR_IO, "cannot hide the passphrase");

    cli_status_clear();
    fprintf(stderr, "fx: %s: ", question);
    fflush(stderr);
    fx_status st = read_line(passphrase, err);
    cli_restore_echo();
    fputc('\n', stderr);
    return st;
}
