/* Checks a history, and tells a person what is wrong with it. */
#include "cli/history/findings.h"

fx_status cli_examine_history(cli_session *session, cli_findings *f, fx_error *err)
{
    fx_read_options options;
    FX_TRY(cli_open_history(session, err));
    FX_TRY(cli_history_reading(session, &options, err));
    /* A key that was named and cannot be read must not pass for having none. */
    if (fx_keyring_has_own_source(&session->keys))
        FX_TRY(fx_keyring_load(&session->keys, &session->ctx, err));
    FX_TRY(cli_overview_init(&f->overview, session, err));
    return fx_history_audit(&session->history, &f->audit, &options, err);
}

void cli_print_damage(const cli_findings *f)
{
    const fx_history *h = f->overview.history;
    for (size_t i = 0; i < h->flaw_count; i++)
        cli_paragraph("%s:%zu: %s", h->log_path, h->flaws[i].line,
                      h->flaws[i].is_damaged
                          ? "the line is damaged or out of order"
                          : "the line before this one is missing, or was rewritten");
    for (size_t i = 0; i < h->count; i++)
        if (f->audit.verdicts[i].state == FX_ROUND_LOST)
            cli_paragraph("%s is lost: %s", f->overview.names[i], f->audit.verdicts[i].reason);
    for (size_t i = 0; i < f->audit.stray_count; i++)
        cli_paragraph("%s/%s: no line names this file", h->folder, f->audit.strays[i]);
}

static fx_status warn_of_locked(const fx_audit *audit, const fx_context *ctx, fx_error *err)
{
    size_t count = audit->in_state[FX_ROUND_LOCKED];
    const fx_verdict *first = audit->verdicts;
    if (count == 0)
        return FX_OK;
    while (first->state != FX_ROUND_LOCKED)
        first++;
    return fx_warn_or_reject(
        ctx, err, "the values of %zu round%s were not checked, only the files' hashes: %s", count,
        fx_plural(count), first->reason);
}

fx_status cli_judge_history(const cli_session *session, const cli_findings *f, fx_error *err)
{
    const fx_history *h = &session->history;
    size_t lost = f->audit.in_state[FX_ROUND_LOST], strays = f->audit.stray_count;
    if (h->flaw_count)
        return fx_fail_with_hint(err, FX_ERR_DATA, "restore it from a copy",
                                 "'%s' is damaged or was altered, first at line %zu", h->log_path,
                                 h->flaws[0].line);
    if (lost)
        return fx_fail_with_hint(err, FX_ERR_DATA,
                                 "restore the files from a copy; the other rounds can be read",
                                 "'%s' has lost %zu round%s", h->folder, lost, fx_plural(lost));
    if (h->count == 0)
        return fx_fail_with_hint(err, FX_ERR_DATA,
                                 strays ? "restore it from a copy"
                                        : FX_HINT("'%s history add' stores one", fx_program()),
                                 "'%s' is missing, or records no round", h->log_path);
    if (h->log_size < h->text.size)
        FX_TRY(fx_warn_or_reject(&session->ctx, err,
                                 "'%s' ends in an unfinished line, which the next writer removes",
                                 h->log_path));
    if (strays)
        FX_TRY(fx_warn_or_reject(&session->ctx, err,
                                 "'%s' has %zu file%s that no line names, as after a crash or if "
                                 "the log's end was cut off",
                                 h->folder, strays, fx_plural(strays)));
    return warn_of_locked(&f->audit, &session->ctx, err);
}
