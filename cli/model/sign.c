/* `fx model sign`. */
#include "cli/input/input.h"
#include "cli/input/plan.h"
#include "cli/model/signed.h"
#include "cli/output/target.h"
#include "cli/session/command.h"

typedef struct {
    fx_key *key;
    fx_label plan_hash;
} signing;

static fx_status sign(cli_session *session, const char *name, void *user, fx_error *err)
{
    const signing *s = user;
    fx_model *model;
    FX_TRY(cli_open_bytes(session, name, &model, err));
    FX_TRY(cli_parse_bytes(session, model, err));
    const char *target = fx_arena_printf(&model->arena, "%s" FX_SIGNATURE_SUFFIX, model->path);
    if (!target)
        return fx_out_of_memory(err);
    bool replace = false;
    if (cli_may_replace(session, target, &replace, err) != FX_OK) {
        fx_error_hint(err, "a file has one signature; --force replaces an older one");
        return FX_ERR_DATA;
    }

    fx_line comment;
    FX_TRY(cli_describe_model(session, model, s->plan_hash.text, &comment, err));
    FX_TRY(fx_signature_write(&model->input, model->path, s->key, comment.text, replace,
                              &session->ctx, err));
    if (!cli_is_quiet())
        printf("Signed %s with the key %s, in %s\n", cli_safe(model->path),
               fx_key_id_label(s->key->id).text, cli_safe(target));
    return FX_OK;
}

static fx_status run(cli_session *session, fx_error *err)
{
    signing s = {0};
    fx_status st =
        fx_signing_key_load(&s.key, cli_value(&session->args, &opt_sign_key), &session->ctx, err);
    if (st == FX_OK)
        st = cli_plan_hash_if_any(session, &s.plan_hash, err);
    if (st == FX_OK)
        st = cli_each_model(session, sign, &s, err);
    fx_key_free(s.key);
    return st;
}

const cli_command cmd_model_sign = {
    .group = "model",
    .verb = "sign",
    .usage = "MODEL... --sign-key FILE",
    .summary = "vouch for a model with a signature",
    .description =
        "Writes MODEL.minisig, which covers the file, its fingerprint, its round and the "
        "plan's hash. 'model verify --signer' checks it, and so does 'minisign -V'.",
    .examples = "fx model sign best --sign-key keys/release.key\n",
    .options = (const cli_option *const[]){&opt_sign_key, &opt_plan, &opt_force, &opt_base,
                                           &opt_select, NULL},
    .min_operands = 1,
    .max_operands = CLI_ANY,
    .run = run,
};
