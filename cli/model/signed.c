/* Writes the signed comment of a model, and holds a model to one. */
#include "cli/model/signed.h"

#include <inttypes.h>

#include "cli/input/history.h"
#include "cli/input/input.h"
#include "core/measure/fingerprint.h"
#include "pipelines/pbuf/difference.h"

/* Tells a model's comment from whatever else the same key signs. */
#define OPENING "fx model"

fx_status cli_open_bytes(cli_session *session, const char *name, fx_model **model, fx_error *err)
{
    if (fx_streq(name, "-") || cli_names_round(name))
        return fx_fail_with_hint(
            err, FX_ERR_DATA,
            FX_HINT("name a file; '%s history' signs and verifies its own rounds", fx_program()),
            "'%s' is not a file, so no signature can lie beside it", name);
    FX_TRY(cli_model_path(session, name, &name, err));
    FX_TRY(cli_adopt(session, fx_model_new(model, name, err), model, err));
    return fx_input_open(&(*model)->input, name, err);
}

fx_status cli_parse_bytes(cli_session *session, fx_model *model, fx_error *err)
{
    fx_read_options options = {.ctx = &session->ctx,
                               .keys = &session->keys,
                               .select = cli_value(&session->args, &opt_select),
                               .takes_uploads = true};
    return fx_model_read_index(model, &options, err);
}

/* A difference or an index of shards: its own bytes do not settle its values. */
static bool needs_other_files(const fx_model *model)
{
    return fx_is_difference(model) || model->size != model->input.size;
}

/* With a fingerprint, anyone could test a guess at the values. A mix of pipelines may encrypt some
 * of them. */
static bool hides_values(const fx_model *model)
{
    const fx_packing *packing = fx_packing_of(model);
    return packing && (packing->encrypted || packing->mixed);
}

static const char *fingerprint_field(const fx_model *model)
{
    return hides_values(model) ? "keyed-fingerprint" : "fingerprint";
}

/* `shown` is the form of it that a comment may hold, or empty. */
static fx_status take_fingerprint(cli_session *session, const fx_model *model, fx_label *plain,
                                  fx_label *shown, fx_error *err)
{
    fx_fingerprint fingerprint;
    FX_TRY(fx_model_fingerprint(model, &fingerprint, &session->ctx, err));
    *plain = fx_fingerprint_label(&fingerprint);
    *shown = hides_values(model) ? (fx_label){""} : *plain;
    if (hides_values(model) && fx_is_difference(model))
        return fx_keyed_fingerprint(model, plain->text, shown, err);
    return FX_OK;
}

fx_status cli_describe_model(cli_session *session, const fx_model *model, const char *plan_hash,
                             fx_line *comment, fx_error *err)
{
    *comment = (fx_line){OPENING};
    if (!hides_values(model) || needs_other_files(model)) {
        fx_label plain, shown;
        FX_TRY(cli_unlock(session, model, err));
        FX_TRY(fx_check_stated_checksum(model, &session->ctx, err));
        FX_TRY(take_fingerprint(session, model, &plain, &shown, err));
        fx_line_add(comment, " ", "%s=%s", fingerprint_field(model), shown.text);
    }
    if (model->has_round)
        fx_line_add(comment, " ", "round=%" PRId32, model->round);
    if (plan_hash[0])
        fx_line_add(comment, " ", "plan=%s", plan_hash);
    return FX_OK;
}

/* Empty if the comment has no such field, or is someone's own words. */
static fx_label field(const cli_signed *claim, const char *name)
{
    const char *comment = claim->signature.comment;
    fx_label start = fx_label_printf(" %s=", name);
    const char *found = fx_starts_with(comment, OPENING " ") ? strstr(comment, start.text) : NULL;
    if (!found)
        return (fx_label){""};
    const char *value = found + strlen(start.text);
    return fx_label_printf("%.*s", (int)FX_MIN(strcspn(value, " "), sizeof start.text - 1), value);
}

static fx_status check_fingerprint(cli_session *session, const fx_model *model, cli_signed *claim,
                                   fx_error *err)
{
    fx_label stated = field(claim, fingerprint_field(model)), shown;
    if (!stated.text[0] && needs_other_files(model))
        return fx_fail_with_hint(err, FX_ERR_DATA,
                                 FX_HINT("have it signed with '%s model sign'", fx_program()),
                                 "the signature of '%s' has no fingerprint, so it does not cover "
                                 "the other files that the values come from",
                                 model->path);
    FX_TRY(take_fingerprint(session, model, &claim->fingerprint, &shown, err));
    if (!stated.text[0] || fx_streq(stated.text, shown.text))
        return FX_OK;
    return fx_fail_with_hint(
        err, FX_ERR_DATA,
        needs_other_files(model) ? "its base or a shard was altered: get that again from its source"
                                 : "give the same --select as its signer did",
        "'%s' does not decode to the fingerprint that was signed", model->path);
}

fx_status cli_check_comment(cli_session *session, const fx_model *model, cli_signed *claim,
                            fx_error *err)
{
    FX_TRY(check_fingerprint(session, model, claim, err));
    fx_label round = field(claim, "round");
    /* A fingerprint leaves out the round, which shards keep outside the signed file. */
    if (round.text[0] &&
        !(model->has_round && fx_streq(round.text, fx_label_printf("%" PRId32, model->round).text)))
        return fx_fail_with_hint(err, FX_ERR_DATA, "get it again from its source",
                                 "'%s' does not have the round that was signed, which is %s",
                                 model->path, round.text);
    claim->has_round = round.text[0];
    claim->round = model->round;
    claim->plan_hash = field(claim, "plan");
    fx_status st = fx_input_check_unchanged(&model->input, err);
    return fx_wrap(err, st, "'%s'", model->path);
}

void cli_print_signed(const cli_signed *claim)
{
    cli_paragraph("  signed by %s (key %s)", claim->signer,
                  fx_key_id_label(claim->signature.key_id).text);
    printf("    fingerprint %s\n", claim->fingerprint.text);
    if (claim->has_round)
        printf("    round       %" PRId32 "\n", claim->round);
    if (claim->plan_hash.text[0])
        printf("    plan hash   %s\n", cli_safe(claim->plan_hash.text));
    if (!fx_starts_with(claim->signature.comment, OPENING))
        printf("    comment     %s\n", cli_safe(claim->signature.comment));
}

void cli_json_signed(cli_json *json, const char *key, const cli_signed *claim)
{
    if (!claim) {
        cli_json_string(json, key, NULL);
        return;
    }
    cli_json_open(json, key, '{');
    cli_json_string(json, "signer", claim->signer);
    cli_json_string(json, "key_id", fx_key_id_label(claim->signature.key_id).text);
    cli_json_string(json, "fingerprint", claim->fingerprint.text);
    cli_json_round(json, claim->has_round, claim->round);
    cli_json_string(json, "plan_hash", claim->plan_hash.text[0] ? claim->plan_hash.text : NULL);
    cli_json_string(json, "comment", claim->signature.comment);
    cli_json_close(json, '}');
}
