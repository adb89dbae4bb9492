/* `fx history sign`. */
#include "cli/history/findings.h"
#include "cli/session/command.h"
#include "pipelines/rounds/history/log_sign.h"

static fx_status sign(cli_session *session, const fx_key *key, cli_findings *findings,
                      fx_error *err)
{
    const fx_history *h = &session->history;
    FX_TRY(cli_examine_history(session, findings, err));
    cli_print_damage(findings);
    fx_status st = cli_judge_history(session, findings, err);
    FX_TRY(fx_wrap(err, st, "nothing was signed"));
    FX_TRY(fx_history_sign(h, key, err));
    if (!cli_is_quiet()) {
        size_t count = h->count - findings->audit.in_state[FX_ROUND_PRUNED];
        cli_styled(stdout, CLI_GREEN, "Signed");
        printf(" %s round%s in %s" FX_SIGNATURE_SUFFIX "\n", cli_count(count).text,
               fx_plural(count), cli_safe(h->log_path));
    }
    return FX_OK;
}

static fx_status run(cli_session *session, fx_error *err)
{
    const char *path = cli_value(&session->args, &opt_sign_key);
    fx_key *key = NULL;
    cli_findings findings = {0};
    fx_status st = fx_signing_key_load(&key, path, &session->ctx, err);
    if (st == FX_OK)
        st = sign(session, key, &findings, err);
    fx_audit_release(&findings.audit);
    fx_key_free(key);
    return st;
}

const cli_command cmd_history_sign = {
    .group = "history",
    .verb = "sign",
    .usage = "--sign-key FILE",
    .summary = "sign every round at once",
    .description = "Verifies the history, and then signs its log, which holds the hash of every "
                   "round's file. The signature is log.txt.minisig, which minisign can check too.",
    .examples = "fx history sign --sign-key operator.key\n",
    .options = (const cli_option *const[]){&opt_sign_key, &opt_plan, &opt_strict, NULL},
    .run = run,
};
