/* The vector kernels of this CPU. `make test-cross` covers the other architecture. */
#include "tests/unit/kernel_check.h"
#include "tests/unit/support.h"

static void vector_kernels_match_portable_c(void **state)
{
    (void)state;
    if (fx_kernels_fastest() == &fx_kernels_portable) {
        print_message("NOT TESTED: this CPU runs no vector kernels, so there is nothing to compare "
                      "with portable C\n");
        skip();
    }
    kernel_verdict verdict = check_kernels(fx_kernels_fastest());
    if (verdict.failed)
        fail_msg("%s differs at length %zu", verdict.failed, verdict.length);
}

static void flip_last_pair(double *low, double *high, size_t count)
{
    fx_kernels_portable.order(low, high, count);
    if (count == 33)
        fx_kernels_portable.order(high + 32, low + 32, 1);
}

static void a_wrong_kernel_is_noticed(void **state)
{
    (void)state;
    fx_kernels wrong = fx_kernels_portable;
    wrong.order = flip_last_pair;
    assert_int_equal(check_kernels(&wrong).length, 33);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(vector_kernels_match_portable_c),
        cmocka_unit_test(a_wrong_kernel_is_noticed),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
