//! The size of an engine's KV cache, from its page.

use gpuscale_core::parse::KvCache;

fn read(page: &str) -> Option<(f64, Option<f64>)> {
    KvCache::read(page.as_bytes()).map(|cache| (cache.tokens, cache.prompt_tokens))
}

#[test]
fn vllm_and_sglang_each_say_it_in_their_way() {
    assert_eq!(read(include_str!("engines/vllm-captured.prom")), Some((23_296.0, Some(120.0))));
    let of_engine = |engine: u8, blocks: u32| {
        format!(
            "vllm:cache_config_info{{block_size=\"16\",engine=\"{engine}\",num_gpu_blocks=\"{blocks}\"}} 1\n\
             vllm:prompt_tokens_total{{engine=\"{engine}\"}} 7\n"
        )
    };
    assert_eq!(read(&(of_engine(0, 200) + &of_engine(1, 100))), Some((1600.0, Some(14.0))));
    assert_eq!(read("sglang:max_total_num_tokens{tp_rank=\"0\"} 9000\n"), Some((9000.0, None)));
}

#[test]
fn a_size_that_is_missing_or_impossible_is_none() {
    for page in [
        "vllm:cache_config_info{block_size=\"16\",num_gpu_blocks=\"None\"} 1\n",
        "sglang:max_total_num_tokens NaN\n",
        "sglang:max_total_num_tokens -1\n",
        "llamacpp:prompt_tokens_total 7\n",
        "<html>Not Found</html>",
    ] {
        assert_eq!(read(page), None, "{page}");
    }
}
