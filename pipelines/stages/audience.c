/* Weighs the keys that a pipeline names against those that the user gives. */
#include "pipelines/stages/audience.h"

typedef struct {
    const char *key_file;
    const char *const *recipients;
    size_t recipient_count;
} named_keys;

static named_keys keys_named_by(const fx_pipeline *pipeline)
{
    if (!fx_pipeline_encrypts(pipeline))
        return (named_keys){0};
    const fx_value *file = fx_pipeline_value(pipeline, "key_file"),
                   *recipients = fx_pipeline_value(pipeline, "recipients");
    return (named_keys){file->given ? file->texts[0] : NULL, recipients->texts,
                        recipients->text_count};
}

static fx_status add_named(fx_keyring *audience, named_keys named, const fx_context *ctx,
                           fx_error *err)
{
    if (named.key_file)
        FX_TRY(fx_keyring_add(audience, named.key_file, ctx, err));
    for (size_t i = 0; i < named.recipient_count; i++)
        FX_TRY(fx_keyring_add_recipient(audience, named.recipients[i], ctx, err));
    return FX_OK;
}

static fx_status add_offered(fx_keyring *audience, fx_keyring *offered, const fx_context *ctx,
                             fx_error *err)
{
    FX_TRY(fx_keyring_load(offered, ctx, err));
    for (size_t i = 0; i < offered->count; i++)
        FX_TRY(fx_keyring_add_copy(audience, offered->keys[i], err));
    return FX_OK;
}

/* True if the user's own key takes the place of the `key_file`, or joins the recipients. */
static bool own_key_comes_first(const fx_audience_request *request, named_keys named)
{
    if (request->is_party)
        return fx_keyring_has_own_source(request->offered);
    /* There it only opens the input, which is how a model moves to a new key. */
    if (request->input_is_encrypted)
        return false;
    if (named.key_file)
        return request->from_plan && fx_keyring_has_own_source(request->offered);
    return request->offered->file_count > 0;
}

/* For when nothing names a key: the plan's keys, the user's, or the passphrase at hand. */
static fx_status add_fallback(fx_keyring *audience, const fx_audience_request *request,
                              const fx_context *ctx, fx_error *err)
{
    fx_keyring *offered = request->offered;
    if (request->find_plan && !request->from_plan && !fx_keyring_has_own_source(offered)) {
        const fx_pipeline *planned;
        FX_TRY(request->find_plan(request->user, &planned, err));
        FX_TRY(add_named(audience, keys_named_by(planned), ctx, err));
    }
    if (audience->count || request->is_party)
        return FX_OK;

    if (request->input_recipients > FX_MAX(offered->count, (size_t)1))
        fx_warn(ctx,
                "the input has %zu recipients, and the output is only for what opened it; name the "
                "others with %s",
                request->input_recipients, fx_option("recipient"));
    if (offered->passphrase && fx_environment("FX_NEW_PASSPHRASE"))
        return fx_keyring_new_passphrase(audience, err);
    FX_TRY(add_offered(audience, offered, ctx, err));
    return audience->count ? FX_OK : fx_keyring_copy_passphrase(audience, offered, err);
}

fx_status fx_audience_decide(fx_keyring *audience, const fx_audience_request *request,
                             const fx_context *ctx, fx_error *err)
{
    *audience = (fx_keyring){.ask = request->offered->ask, .loaded = true};
    bool replaces_plans_keys =
        request->from_plan && (request->recipient_count || request->wants_passphrase);
    named_keys named = replaces_plans_keys ? (named_keys){0} : keys_named_by(request->pipeline);

    if (own_key_comes_first(request, named)) {
        named.key_file = NULL;
        FX_TRY(add_offered(audience, request->offered, ctx, err));
    }
    FX_TRY(add_named(audience, named, ctx, err));
    FX_TRY(add_named(audience, (named_keys){NULL, request->recipients, request->recipient_count},
                     ctx, err));
    if (request->wants_passphrase)
        FX_TRY(fx_keyring_new_passphrase(audience, err));
    else if (audience->count == 0)
        FX_TRY(add_fallback(audience, request, ctx, err));

    if (audience->count || audience->passphrase)
        return FX_OK;
    return fx_fail_with_hint(err, FX_ERR_DATA,
                             FX_HINT("give one with %s, FX_KEY_FILE, FX_KEY or the plan's "
                                     "key_file; '%s key generate -o FILE' makes one",
                                     fx_option("key_file"), fx_program()),
                             "the pipeline 'encrypted' has no key");
}
