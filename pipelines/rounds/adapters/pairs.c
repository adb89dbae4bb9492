/* Knows how the frameworks name and lay out LoRA's factors. */
#include "pipelines/rounds/adapters/pairs.h"

/* PyTorch applies a weight from the left, so its product is up * down. Keras and MLX have
 * down * up. MLX and torchtune spell the factors alike, and only the shapes tell them apart. */
typedef enum { UP_DOWN, DOWN_UP, EITHER } layout;

typedef struct {
    const char *down, *up;
    layout order;
} spelling;

static const spelling spellings[] = {
    {"lora_A", "lora_B", UP_DOWN},
    {"lora_embedding_A", "lora_embedding_B", UP_DOWN},
    {"lora_down", "lora_up", UP_DOWN},
    {"lora.down", "lora.up", UP_DOWN},
    {"lora_linear_layer.down", "lora_linear_layer.up", UP_DOWN},
    {"lora_kernel_a", "lora_kernel_b", DOWN_UP},
    {"lora_embeddings_a", "lora_embeddings_b", DOWN_UP},
    {"lora_embedding_a", "lora_embedding_b", EITHER},
    {"lora_a", "lora_b", EITHER},
};

static const struct {
    const char *word, *kind;
} other_kinds[] = {
    {"lora_magnitude_vector", "DoRA"},
    {"dora_scale", "DoRA"},
    {"lora_E", "AdaLoRA"},
    {"lora_mid", "a Tucker decomposition"},
    {"hada_w1_a", "LoHa"},
    {"lokr_w1", "LoKr"},
    {"lokr_w1_a", "LoKr"},
};

/* Where `word` ends a part of the name, as in "q.lora_A.weight" and "q_lora_A"; or NULL. */
static const char *find_word(const char *name, const char *word)
{
    const char *at = name;
    while ((at = strstr(at, word)) && !strchr("./:", at[strlen(word)]))
        at++;
    return at;
}

static fx_status check_kind(const fx_model *model, const char *name, fx_error *err)
{
    for (size_t i = 0; i < FX_COUNT(other_kinds); i++)
        if (find_word(name, other_kinds[i].word))
            return fx_fail_with_hint(err, FX_ERR_DATA,
                                     "merge each adapter into its model, and aggregate the models",
                                     "tensor '%s' of '%s' belongs to %s, which is not a product of "
                                     "two factors, and has no average",
                                     name, model->path, other_kinds[i].kind);
    return FX_OK;
}

/* The inner size of left * right, or zero if they have no product. A convolution's kernel counts
 * toward the length of the factor that has it. */
static size_t inner_size(const fx_tensor *left, const fx_tensor *right, layout order)
{
    if (left->rank < 2 || right->rank < 2 || !left->count || !right->count ||
        !fx_dtype_is_float(left->dtype) || !fx_dtype_is_float(right->dtype))
        return 0;
    uint64_t inner = right->shape[0];
    bool fits = order == UP_DOWN ? left->shape[1] == inner && left->count == left->shape[0] * inner
                                 : left->shape[left->rank - 1] == inner;
    return fits ? inner : 0;
}

static fx_status add_member(fx_module *module, size_t index, const fx_model *model, layout order,
                            fx_error *err)
{
    const fx_tensor *left = fx_model_find(model, module->names[FX_LEFT]);
    const fx_tensor *right = fx_model_find(model, module->names[FX_RIGHT]);
    fx_member *member = &module->members[index];
    *member = (fx_member){.model = model, .first = module->directions};
    if (!left && !right)
        return FX_OK;
    size_t rank = left && right ? inner_size(left, right, order) : 0;
    if (!rank)
        return fx_fail_with_hint(
            err, FX_ERR_DATA, "save both factors whole; or merge the adapter into its model",
            "'%s' has no product of '%s' %s and '%s' %s", model->path, module->names[FX_LEFT],
            left ? fx_tensor_shape_label(left).text : "(missing)", module->names[FX_RIGHT],
            right ? fx_tensor_shape_label(right).text : "(missing)");
    *member = (fx_member){model, {left, right}, rank, .scale = 1, .first = module->directions};
    for (fx_side side = FX_LEFT; side <= FX_RIGHT; side++) {
        const fx_tensor *factor = member->factors[side];
        if (module->directions && module->lengths[side] != factor->count / rank)
            return fx_fail_with_hint(err, FX_ERR_DATA, "aggregate adapters of one base model",
                                     "tensor '%s' %s of '%s' is for a weight of another size than "
                                     "that of '%s'",
                                     factor->name, fx_tensor_shape_label(factor).text, model->path,
                                     module->lead->model->path);
        module->lengths[side] = factor->count / rank;
    }
    module->left_axis = order == UP_DOWN ? 1 : left->rank - 1;
    module->directions += rank;
    return FX_OK;
}

static fx_status add_module(fx_pairs *pairs, const fx_tensor *down, const fx_tensor *up,
                            const char *stem, layout order, fx_arena *arena, fx_error *err)
{
    if (order == EITHER) {
        size_t one = inner_size(up, down, UP_DOWN), other = inner_size(down, up, DOWN_UP);
        order = other && (!one || other < one) ? DOWN_UP : UP_DOWN;
    }
    fx_module *modules = fx_arena_grow(arena, pairs->modules, pairs->module_count, sizeof *modules);
    fx_member *members = FX_NEW(arena, fx_member, pairs->count);
    if (!modules || !members || !stem)
        return fx_out_of_memory(err);
    pairs->modules = modules;
    fx_module *module = &modules[pairs->module_count++];
    *module = (fx_module){stem, .members = members, .count = pairs->count, .lead = members};
    module->names[FX_LEFT] = order == UP_DOWN ? up->name : down->name;
    module->names[FX_RIGHT] = order == UP_DOWN ? down->name : up->name;
    for (size_t i = 0; i < pairs->count; i++) {
        FX_TRY(add_member(module, i, pairs->models[i], order, err));
        if (i == pairs->sites && members[i].rank)
            module->base = &members[i];
        else if (members[i].rank > module->lead->rank)
            module->lead = &members[i];
    }
    return FX_OK;
}

static fx_status look_at(fx_pairs *pairs, const fx_model *model, const fx_tensor *down,
                         fx_arena *arena, fx_error *err)
{
    for (const spelling *each = spellings; each < spellings + FX_COUNT(spellings); each++) {
        const char *at = find_word(down->name, each->down);
        if (!at || fx_ends_with(at, "bias"))
            continue;
        size_t stem_size = (size_t)(at - down->name);
        const char *name = fx_arena_printf(arena, "%.*s%s%s", (int)stem_size, down->name, each->up,
                                           at + strlen(each->down));
        if (!name)
            return fx_out_of_memory(err);
        const fx_tensor *up = fx_model_find(model, name);
        if (up) /* A factor that is sent alone has a partner that is frozen. */
            return add_module(pairs, down, up, fx_arena_copy(arena, down->name, stem_size),
                              each->order, arena, err);
    }
    return FX_OK;
}

static bool is_at_earlier_site(const fx_pairs *pairs, size_t site, const char *name)
{
    while (site--)
        if (fx_model_find(pairs->models[site], name))
            return true;
    return false;
}

fx_status fx_pairs_find(fx_pairs *pairs, fx_arena *arena, fx_error *err)
{
    for (size_t i = 0; i < pairs->sites; i++) {
        const fx_model *site = pairs->models[i];
        for (const fx_tensor *each = site->tensors; each < site->tensors + site->count; each++) {
            if (is_at_earlier_site(pairs, i, each->name))
                continue;
            FX_TRY(check_kind(site, each->name, err));
            FX_TRY(look_at(pairs, site, each, arena, err));
        }
    }
    return FX_OK;
}

static fx_status compare(fx_reader *readers[2], bool *same, fx_scratch *scratch, fx_error *err)
{
    const fx_tensor *tensor = readers[0]->tensor;
    size_t room = 2 * fx_chunk_values(tensor, 0) * sizeof(double); /* It may be complex. */
    double *ours = fx_scratch_push(scratch, room), *theirs = fx_scratch_push(scratch, room);
    if (!ours || !theirs)
        return fx_out_of_memory(err);
    for (uint64_t chunk = 0; *same && chunk < fx_tensor_chunks(tensor); chunk++) {
        FX_TRY(fx_reader_read_doubles(readers[0], chunk, ours, scratch, err));
        FX_TRY(fx_reader_read_doubles(readers[1], chunk, theirs, scratch, err));
        *same = memcmp(ours, theirs, fx_chunk_values(tensor, chunk) * sizeof *ours) == 0;
    }
    return FX_OK;
}

fx_status fx_members_agree(const fx_module *module, size_t count, const char *name, bool *agree,
                           fx_error *err)
{
    const fx_model *lead = module->lead->model;
    const fx_tensor *ours = fx_model_find(lead, name);
    fx_scratch scratch = {0};
    fx_status st = FX_OK;
    *agree = true;
    for (size_t i = 0; st == FX_OK && *agree && ours && i < count; i++) {
        const fx_model *model = module->members[i].model;
        const fx_tensor *theirs = fx_model_find(model, name);
        if (model == lead || !theirs)
            continue;
        fx_reader *readers[2] = {0};
        *agree = fx_tensor_same_shape(ours, theirs);
        st = fx_reader_new(&readers[0], lead, ours, err);
        if (st == FX_OK)
            st = fx_reader_new(&readers[1], model, theirs, err);
        if (st == FX_OK)
            st = compare(readers, agree, &scratch, err);
        fx_reader_free(readers[0]);
        fx_reader_free(readers[1]);
        fx_scratch_rewind_all(&scratch);
    }
    fx_scratch_release(&scratch);
    return st;
}
