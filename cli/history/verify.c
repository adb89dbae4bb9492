/* `fx history verify`, and `fx history sign`, which signs only what verifies. */
#include "cli/history/overview.h"
#include "cli/session/command.h"
#include "cli/term/json.h"
#include "pipelines/rounds/history/audit.h"
#include "pipelines/rounds/history/log_sign.h"
#include "pipelines/rounds/history/strays.h"

/* Starts as {0}. Release its audit even after a failure. */
typedef struct {
    cli_overview overview;
    fx_strays strays;
    fx_audit audit;
} examination;

/* Opens `session->history` while no writer is at work, and holds them off. */
static fx_status survey_history(cli_session *session, examination *f, fx_error *err)
{
    const char *folder;
    FX_TRY(cli_history_folder(session, &folder, err));
    FX_TRY(fx_history_lock_shared(&session->history, folder, err));
    FX_TRY(fx_history_strays(&session->history, &f->strays, &session->arena, err));
    return cli_overview_init(&f->overview, session, err);
}

/* Reading every round takes long, so a run may go on meanwhile. */
static fx_status audit_history(cli_session *session, examination *f, fx_error *err)
{
    fx_read_options options;
    fx_history_unlock(&session->history);
    FX_TRY(cli_history_reading(session, &options, err));
    /* A key that was named and cannot be read must not pass for having none. */
    if (fx_keyring_has_own_source(&session->keys))
        FX_TRY(fx_keyring_load(&session->keys, &session->ctx, err));
    return fx_history_audit(&session->history, &f->audit, &options, err);
}

/* A line on stdout for each flaw in the log, each lost round and each stray file. */
static void print_damage(const examination *f)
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
    for (size_t i = 0; i < f->strays.count; i++)
        cli_paragraph("%s/%s: no line names this file", h->folder, f->strays.names[i]);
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

/* Fails on damage, and warns of what is only in doubt. */
static fx_status judge_history(const cli_session *session, const examination *f, fx_error *err)
{
    const fx_history *h = &session->history;
    size_t lost = f->audit.in_state[FX_ROUND_LOST], strays = f->strays.count;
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

static const cli_option opt_log_signer = {
    "signer", 0, "FILE.pub", "require a signature by this key; may be repeated", .repeats = true};
static const cli_option opt_allow_additions = {
    "allow-additions", .help = "accept lines that were added after the signature"};

typedef struct {
    examination findings;
    fx_signers signers;
    fx_coverage coverage;
} report;

typedef bool round_filter(const report *r, const fx_round *round);

static const fx_verdict *verdict_on(const report *r, const fx_round *round)
{
    return &r->findings.audit.verdicts[round - r->findings.overview.history->rounds];
}

static bool is_locked(const report *r, const fx_round *round)
{
    return verdict_on(r, round)->state == FX_ROUND_LOCKED;
}

static bool is_added_since(const report *r, const fx_round *round)
{
    return r->coverage.signer && round->stated_at >= r->coverage.size;
}

static bool is_changed_since(const report *r, const fx_round *round)
{
    return r->coverage.signer && !is_added_since(r, round) && round->changed_at >= r->coverage.size;
}

static void print_rounds(const report *r, const char *title, round_filter *filter)
{
    const cli_overview *o = &r->findings.overview;
    size_t count = 0;
    for (size_t i = 0; i < o->history->count; i++)
        if (filter(r, &o->history->rounds[i]))
            printf("%s %s", count++ ? "," : title, o->names[i]);
    if (count)
        putchar('\n');
}

static void print_success(const report *r)
{
    const fx_history *h = r->findings.overview.history;
    const size_t *in_state = r->findings.audit.in_state;
    size_t kept = h->count - in_state[FX_ROUND_PRUNED], locked = in_state[FX_ROUND_LOCKED];
    printf("%s: ", cli_safe(h->folder));
    cli_styled(stdout, CLI_GREEN, "ok");
    printf(" (%s round%s)\n", cli_count(kept).text, fx_plural(kept));
    cli_paragraph("  the log's chain is unbroken, and every file has its hash");
    if (locked)
        cli_paragraph("  not checked: the values of %s round%s, for lack of a key",
                      cli_count(locked).text, fx_plural(locked));
    else
        cli_paragraph("  every round decodes to its fingerprint");
    if (r->coverage.signer)
        cli_paragraph("  signed by %s: %s", r->coverage.signer, r->coverage.signature.comment);
    else
        cli_paragraph("  not checked: who wrote it; that takes --signer");
}

static void put_rounds(cli_json *json, const char *key, const report *r, round_filter *filter)
{
    const cli_overview *o = &r->findings.overview;
    cli_json_open(json, key, '[');
    for (size_t i = 0; i < o->history->count; i++)
        if (filter(r, &o->history->rounds[i]))
            cli_json_string(json, NULL, o->names[i]);
    cli_json_close(json, ']');
}

static void put_damage(cli_json *json, const examination *f)
{
    const fx_history *h = f->overview.history;
    cli_json_open(json, "bad_lines", '[');
    for (size_t i = 0; i < h->flaw_count; i++)
        cli_json_count(json, NULL, h->flaws[i].line);
    cli_json_close(json, ']');
    cli_json_open(json, "lost", '[');
    for (size_t i = 0; i < h->count; i++) {
        const fx_verdict *verdict = &f->audit.verdicts[i];
        if (verdict->state != FX_ROUND_LOST)
            continue;
        cli_json_open(json, NULL, '{');
        cli_json_integer(json, "round", h->rounds[i].round);
        cli_json_string(json, "name", f->overview.names[i]);
        cli_json_string(json, "file", verdict->file);
        cli_json_string(json, "reason", verdict->reason);
        cli_json_close(json, '}');
    }
    cli_json_close(json, ']');
    cli_json_open(json, "strays", '[');
    for (size_t i = 0; i < f->strays.count; i++)
        cli_json_string(json, NULL, f->strays.names[i]);
    cli_json_close(json, ']');
}

static fx_status print_json(const report *r, const fx_error *problem)
{
    const fx_history *h = r->findings.overview.history;
    cli_json json = cli_json_object();
    cli_json_string(&json, "path", h->folder);
    cli_json_bool(&json, "ok", !problem);
    cli_json_string(&json, "error", problem ? problem->message : NULL);
    cli_json_count(&json, "rounds", h->count - r->findings.audit.in_state[FX_ROUND_PRUNED]);
    put_damage(&json, &r->findings);
    put_rounds(&json, "not_decoded", r, is_locked);
    cli_json_string(&json, "signer", r->coverage.signer);
    put_rounds(&json, "added_since_signing", r, is_added_since);
    put_rounds(&json, "changed_since_signing", r, is_changed_since);
    return cli_json_print(&json, &(fx_error){0});
}

static fx_status judge(cli_session *session, report *r, fx_error *err)
{
    const fx_history *h = &session->history;
    FX_TRY(judge_history(session, &r->findings, err));
    if (r->coverage.signer && r->coverage.size < h->log_size &&
        !cli_has(&session->args, &opt_allow_additions))
        return fx_fail_with_hint(
            err, FX_ERR_DATA, "have it signed again, or accept them with --allow-additions",
            "the signature does not cover the lines that '%s' has gained since", h->log_path);
    return FX_OK;
}

static fx_status verify(cli_session *session, report *r, fx_error *err)
{
    cli_list signers = cli_values(&session->args, &opt_log_signer);
    FX_TRY(fx_signers_load(&r->signers, signers.items, signers.count, err));
    FX_TRY(survey_history(session, &r->findings, err));
    fx_error forgery = {0};
    fx_status st = r->signers.count ? fx_history_check_signature(&session->history, &r->signers,
                                                                 &r->coverage, &forgery)
                                    : FX_OK;
    FX_TRY(audit_history(session, &r->findings, err));
    if (st == FX_OK)
        st = judge(session, r, err);
    else
        *err = forgery;
    if (cli_has(&session->args, &opt_json))
        return print_json(r, st == FX_OK ? NULL : err) == FX_OK ? st : fx_out_of_memory(err);
    print_damage(&r->findings);
    if (st == FX_OK && !cli_is_quiet())
        print_success(r);
    print_rounds(r, "  not covered, since added after signing:", is_added_since);
    print_rounds(r, "  pruned or given metrics after signing:", is_changed_since);
    fflush(stdout);
    return st;
}

static fx_status run_verify(cli_session *session, fx_error *err)
{
    report r = {0};
    fx_status st = verify(session, &r, err);
    fx_audit_release(&r.findings.audit);
    fx_signers_release(&r.signers);
    return st;
}

const cli_command cmd_history_verify = {
    .group = "history",
    .verb = "verify",
    .usage = "[--signer FILE.pub] [--json]",
    .summary = "check the log and every round",
    .description =
        "Checks the log's chain of hashes, each file's hash, and that each round decodes "
        "to its fingerprint. Names the rounds that any damage has lost.",
    .examples = "fx history verify\n"
                "fx history verify --signer operator.key.pub --strict\n",
    .options = (const cli_option *const[]){&opt_log_signer, &opt_allow_additions, &opt_plan,
                                           &opt_strict, &opt_json, NULL},
    .run = run_verify,
};

static fx_status sign(cli_session *session, const fx_key *key, examination *findings, fx_error *err)
{
    const fx_history *h = &session->history;
    FX_TRY(survey_history(session, findings, err));
    FX_TRY(audit_history(session, findings, err));
    print_damage(findings);
    fx_status st = judge_history(session, findings, err);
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

static fx_status run_sign(cli_session *session, fx_error *err)
{
    const char *path = cli_value(&session->args, &opt_sign_key);
    fx_key *key = NULL;
    examination findings = {0};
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
    .run = run_sign,
};
