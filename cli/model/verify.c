/* `fx model verify`. */
#include <inttypes.h>

#include "cli/input/input.h"
#include "cli/model/signed.h"
#include "cli/session/allow.h"
#include "cli/session/command.h"
#include "cli/term/json.h"
#include "core/base/path.h"
#include "core/measure/statistics.h"
#include "core/model/rearrange.h"
#include "core/model/view.h"
#include "pipelines/pbuf/difference.h"
#include "pipelines/rounds/masks/header.h"

static const cli_option opt_like = {"like", 0, "REF",
                                    .help = "a model whose names and shapes must match"};
static const cli_option opt_model_signer = {
    "signer", 0, "FILE.pub", "require a signature by this key, or by another one given",
    .repeats = true};

typedef struct {
    const char *tensor, *message;
} fault;

typedef struct {
    const fx_model *model, *reference;
    const fx_signers *signers; /* NULL if no signature is required. */
    cli_signed claim;
    fx_statistics *statistics; /* Set once every value has been read. */
    fault *faults;             /* One for each tensor that cannot be read, or has NaN. */
    size_t fault_count;
    fx_error first_fault;
} verdict;

/* A damaged init file is no reason to call another file damaged. */
static fx_status find_reference(cli_session *session, fx_model **reference, fx_error *err)
{
    const char *path = cli_value(&session->args, &opt_like);
    if (path)
        return cli_open_reference(session, path, reference, err);
    if (!session->plan.root || !fx_plan_state_setting(&session->plan, "init"))
        return FX_OK;
    FX_TRY(cli_state_path(session, "init", &path, err));
    fx_status st = fx_path_exists(path) ? cli_open_reference(session, path, reference, err) : FX_OK;
    if (st != FX_ERR_DATA)
        return st;
    *reference = NULL;
    cli_log(CLI_WARNING, "names and shapes are not checked: %s", err->message);
    return FX_OK;
}

static fx_status add_fault(cli_session *session, verdict *v, size_t position, fx_error *err)
{
    fault *faults = fx_arena_grow(&session->arena, v->faults, v->fault_count, sizeof *faults);
    const char *message = fx_arena_strdup(&session->arena, err->message);
    if (!faults || !message)
        return fx_out_of_memory(err);
    if (v->fault_count == 0)
        v->first_fault = *err;
    v->faults = faults;
    faults[v->fault_count++] = (fault){v->model->tensors[position].name, message};
    *err = (fx_error){0};
    return FX_OK;
}

static fx_status check_finite(cli_session *session, const verdict *v, size_t position,
                              const fx_statistics *s, fx_error *err)
{
    const char *path = v->model->path, *name = v->model->tensors[position].name;
    if (s->nans) {
        fx_error_set(err, "'%s': tensor '%s' has %" PRIu64 " NaN, as when training diverges", path,
                     name, s->nans);
        fx_error_hint(err, "use an earlier round");
        FX_TRY(cli_refuse_unless_allowed(&session->args, "nan", err));
    }
    if (!s->nans && !s->infinities)
        return FX_OK;
    return fx_warn_or_reject(&session->ctx, err,
                             "'%s': tensor '%s' has values that are not finite: %" PRIu64
                             " NaN, %" PRIu64 " infinite",
                             path, name, s->nans, s->infinities);
}

static fx_status read_alone(cli_session *session, const fx_model *model, size_t position,
                            fx_statistics *statistics, fx_error *err)
{
    fx_context unwatched = session->ctx;
    unwatched.progress = NULL;
    fx_model *view = NULL;
    fx_status st = fx_view_of_tensor(&view, model, &model->tensors[position], err);
    if (st == FX_OK)
        st = fx_model_statistics(view, statistics, &unwatched, err);
    fx_model_free(view);
    return st;
}

/* Goes on past a bad tensor. If the model could not be read as a whole, each is read alone. */
static fx_status find_faults(cli_session *session, verdict *v, fx_error *err)
{
    fx_error whole = *err;
    for (size_t i = 0; i < v->model->count; i++) {
        fx_statistics s = v->statistics ? v->statistics[i] : (fx_statistics){0};
        fx_status st = v->statistics ? FX_OK : read_alone(session, v->model, i, &s, err);
        if (st == FX_OK)
            st = check_finite(session, v, i, &s, err);
        FX_TRY(st == FX_ERR_DATA ? add_fault(session, v, i, err) : st);
    }
    *err = v->fault_count ? v->first_fault : whole;
    return v->fault_count || !v->statistics ? FX_ERR_DATA : FX_OK;
}

/* Leaves the sum of them in `err`, with the hint of the first. */
static void report_faults(const verdict *v, fx_error *err)
{
    for (size_t i = 0; i < v->fault_count; i++)
        cli_log(CLI_ERROR, "%s", v->faults[i].message);
    fx_error_set(err, "'%s': %s of %s tensors are damaged", v->model->path,
                 cli_count(v->fault_count).text, cli_count(v->model->count).text);
    fx_error_hint(err, "%s", v->first_fault.hint);
}

/* The signature comes first, so that no parser sees a file that a stranger made. */
static fx_status open_signed(cli_session *session, const char *name, verdict *v, fx_model **model,
                             fx_error *err)
{
    FX_TRY(cli_open_bytes(session, name, model, err));
    FX_TRY(fx_signature_check(&(*model)->input, (*model)->path, v->signers, &v->claim.signature,
                              &v->claim.signer, &session->ctx, err));
    return cli_parse_bytes(session, *model, err);
}

static fx_status check(cli_session *session, const char *name, verdict *v, fx_error *err)
{
    fx_model *model;
    FX_TRY(v->signers
               ? open_signed(session, name, v, &model, err)
               : cli_open_as(session, name, (fx_read_options){.takes_uploads = true}, &model, err));
    v->model = model;
    FX_TRY(cli_check_against_plan(session, model, err));
    FX_TRY(fx_model_check_has_values(model, err));
    if (fx_is_masked_upload(model) || (v->reference && fx_streq(v->reference->path, model->path)))
        v->reference = NULL;
    if (v->reference)
        FX_TRY(fx_model_check_like(model, v->reference, err));

    FX_TRY(cli_unlock(session, model, err));
    fx_statistics *each = FX_NEW(&model->arena, fx_statistics, model->count);
    if (!each)
        return fx_out_of_memory(err);
    fx_status st = fx_model_statistics(model, each, &session->ctx, err);
    FX_TRY(st == FX_ERR_DATA ? find_faults(session, v, err) : st);
    FX_TRY(fx_check_stated_checksum(model, &session->ctx, err));
    if (v->signers)
        FX_TRY(cli_check_comment(session, model, &v->claim, err));
    v->statistics = each;
    return find_faults(session, v, err);
}

/* What nothing in a proto vouches for. A reference model vouches for its list of tensors. */
static const char *const *unchecked(const verdict *v)
{
    static const char *const all[] = {"names", "completeness", "round", "origin", NULL};
    const fx_packing *packing = v->statistics ? fx_packing_of(v->model) : NULL;
    if (!packing || packing->sealed || v->signers)
        return &all[FX_COUNT(all) - 1];
    return v->reference ? &all[2] : all;
}

static void print_text(const verdict *v)
{
    const fx_model *model = v->model;
    const fx_packing *packing = fx_packing_of(model);
    printf("%s: ", cli_safe(model->path));
    cli_styled(stdout, CLI_GREEN, "ok");
    printf(" (%s, %s tensor%s)\n", packing ? fx_packing_spec(packing).text : model->format,
           cli_count(model->count).text, fx_plural(model->count));

    if (packing && packing->sealed)
        cli_paragraph("  every value %s",
                      packing->encrypted ? "passes authentication" : "matches its checksum");
    else if (packing && packing->travelled && !packing->mixed)
        cli_paragraph("  each tensor, taken alone, %s",
                      packing->encrypted ? "passes authentication" : "matches its checksum");
    else if (packing && packing->recipe.bytes.size == 0)
        cli_paragraph("  every value decodes; OpenFL's layout has no checksum to hold it to");
    else
        cli_paragraph("  every value decodes");
    if (fx_is_difference(model))
        cli_paragraph("  with the base %s, it gives the checksum that it states",
                      fx_base_path(model));
    if (packing && packing->travelled && !v->signers)
        cli_paragraph("  not checked: that the tensors belong together. Each was packed alone, so "
                      "one from another round or model, or under another's name, would not show");
    if (v->reference)
        cli_paragraph("  names and shapes match %s", v->reference->path);
    else if (packing && !packing->sealed && !v->signers)
        cli_paragraph("  a cut between tensors would not show: compare with --like");
    if (v->signers)
        cli_print_signed(&v->claim);
}

static fx_status print_json(const char *name, const verdict *v, const fx_error *problem)
{
    cli_json json = cli_json_object();
    cli_json_string(&json, "path", v->model ? v->model->path : name);
    cli_json_bool(&json, "ok", !problem);
    cli_json_string(&json, "error", problem ? problem->message : NULL);
    cli_json_string(&json, "like", v->reference ? v->reference->path : NULL);
    cli_json_string(&json, "base", v->model ? fx_base_path(v->model) : NULL);
    cli_json_signed(&json, "signature", v->signers && !problem ? &v->claim : NULL);
    cli_json_open(&json, "unchecked", '[');
    for (const char *const *what = unchecked(v); *what; what++)
        cli_json_string(&json, NULL, *what);
    cli_json_close(&json, ']');
    cli_json_open(&json, "damaged", '[');
    for (size_t i = 0; i < v->fault_count; i++)
        cli_json_string(&json, NULL, v->faults[i].tensor);
    cli_json_close(&json, ']');
    cli_json_open(&json, "nonfinite", '[');
    for (size_t i = 0; v->model && v->statistics && i < v->model->count; i++) {
        const fx_statistics *s = &v->statistics[i];
        if (!s->nans && !s->infinities)
            continue;
        cli_json_open(&json, NULL, '{');
        cli_json_string(&json, "name", v->model->tensors[i].name);
        cli_json_count(&json, "nan", s->nans);
        cli_json_count(&json, "inf", s->infinities);
        cli_json_close(&json, '}');
    }
    cli_json_close(&json, ']');
    return cli_json_print(&json, &(fx_error){0});
}

static fx_status verify(cli_session *session, const char *name, void *blank, fx_error *err)
{
    verdict v = *(const verdict *)blank;
    fx_status st = check(session, name, &v, err);
    if (!cli_has(&session->args, &opt_json)) {
        if (st == FX_OK && !cli_is_quiet())
            print_text(&v);
    } else if (print_json(name, &v, st == FX_OK ? NULL : err) != FX_OK) {
        return fx_out_of_memory(err);
    }
    if (st == FX_ERR_DATA && v.fault_count > 1)
        report_faults(&v, err);
    return st;
}

static fx_status run(cli_session *session, fx_error *err)
{
    fx_model *reference = NULL;
    FX_TRY(cli_build_plan_pipeline(session, err));
    FX_TRY(find_reference(session, &reference, err));

    cli_list paths = cli_values(&session->args, &opt_model_signer);
    fx_signers signers = {0};
    verdict blank = {.reference = reference, .signers = paths.count ? &signers : NULL};
    fx_status st = fx_signers_load(&signers, paths.items, paths.count, err);
    if (st == FX_OK)
        st = cli_each_model(session, verify, &blank, err);
    fx_signers_release(&signers);
    return st;
}

const cli_command cmd_model_verify = {
    .group = "model",
    .verb = "verify",
    .usage = "[MODEL...] [-p PLAN] [--like REF] [--signer FILE.pub] [--json]",
    .summary = "check that a model is whole",
    .description = "Decodes every value and writes nothing. Checks the pipeline against the plan, "
                   "and names and shapes against REF or the workspace's init file. With no MODEL "
                   "it checks init, best and last. Exits with 0 only if all are whole.",
    .examples = "fx model verify\n"
                "fx model verify copy.pbuf --like save/init.pbuf\n"
                "fx model verify best --signer keys/release.key.pub\n",
    .options = (const cli_option *const[]){&opt_plan, &opt_like, &opt_model_signer, &opt_strict,
                                           &opt_json, &opt_base, &opt_select, NULL},
    .max_operands = CLI_ANY,
    .run = run,
};
