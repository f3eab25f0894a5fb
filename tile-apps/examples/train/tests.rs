use super::*;

const TEXT: &str = "the quick brown fox jumps over the lazy dog. ";

/// A small model, its text, and one batch of that.
fn setting(dev: &Device, layers: usize) -> (Args, Model, Array<i32>, Array<i32>) {
    let args =
        Args::parse_from("train file --steps 3 --context 11 --batch 3 --rate 0.02".split(' '));
    let (text, step) = (Text::new(TEXT), Array::zeros(dev, &[]));
    let (model, tokens) =
        (Model::new(dev, text.alphabet.len(), 32, layers, 1), Array::vector(dev, &text.tokens));
    let batch = passages(dev, &tokens, &step, &args);
    (args, model, tokens, batch)
}

#[test]
fn gradients_match_finite_differences_and_a_wrong_one_does_not() -> Result<()> {
    let (args, mut model, tokens, batch) = setting(&Device::cpu()?, 2);
    // The gains must leave 1 first, where forgetting one would not show.
    train(&mut model, &tokens, &args)?;
    let mut gradients = grad(|it: &Model| it.loss(&batch))(&model);
    let error = check_gradients(&model, gradients.clone(), &batch)?;
    assert!(error < 5e-3, "{error}");

    gradients.layers[0].mix = gradients.layers[0].mix.tril(0);
    let error = check_gradients(&model, gradients, &batch).unwrap_err().to_string();
    assert!(error.contains("layers.0.mix.weight"), "{error}");
    Ok(())
}

#[test]
fn every_device_finds_the_same_gradients() -> Result<()> {
    let gradients = |dev: &Device| {
        let (_, model, _, batch) = setting(dev, 1);
        let mut gradients = grad(|it: &Model| it.loss(&batch))(&model);
        eval(&[&gradients])?;
        gradients.named().iter().map(|it| it.1.to_vec()).collect::<tile::Result<Vec<_>>>()
    };
    let want = gradients(&Device::cpu()?)?.concat();
    for dev in Device::for_tests()? {
        let mut pairs = gradients(&dev)?.concat().into_iter().zip(&want);
        assert!(pairs.all(|(got, want)| (got - want).abs() < 1e-5), "on {dev}");
    }
    Ok(())
}

/// Runs on a text in a folder, which also takes the results.
fn run_on(text: &[u8], options: &str, folder: &Path) -> Result<String> {
    let file = folder.join("text");
    std::fs::write(&file, text)?;
    let args = Args::parse_from(["train", "file"].into_iter().chain(options.split(' ')));
    run(&Device::cpu()?, &Args { file, out: folder.into(), ..args })
}

#[test]
fn it_learns_a_pattern_and_saves_its_results() -> Result<()> {
    let (folder, pattern) = (tempfile::tempdir()?, "añb€");
    let options = "--steps 25 --batch 2 --context 4 --width 16 --layers 1 --rate 0.05 --sample 7";
    assert_eq!(run_on(pattern.as_bytes(), options, folder.path())?, "ñb€añb€");
    assert!(std::fs::read_to_string(folder.path().join("loss.svg"))?.contains("polyline"));
    let saved = tile_files::Safetensors::open(folder.path().join("model.safetensors"))?;
    assert_eq!((saved.names().len(), saved.metadata("alphabet")), (9, Some("abñ€")));
    assert_eq!(saved.shape("head.weight")?, [16, 4]);
    Ok(())
}

#[test]
fn rare_characters_share_a_token_and_control_characters_are_not_printed() {
    let letters = String::from_iter(('一'..).take(300));
    let text = Text::new(&format!("\x1b\x1b{letters}"));
    assert_eq!(text.alphabet.len(), 256);
    assert_eq!(text.spell(&[text.tokens[0], text.tokens[2], text.tokens[301]]), "一\u{FFFD}");
}

#[test]
fn bad_input_is_named() -> Result<()> {
    let folder = tempfile::tempdir()?;
    for (text, options, cause) in [
        (&b""[..], "--steps 1", "under two different characters"),
        (b"ab", "--width 17", "not a multiple of 16"),
        (b"ab", "--rate NaN", "--rate is NaN"),
        (b"a\xFF", "--rate 1e30 --steps 3 --layers 0 --batch 1", "lower --rate"),
    ] {
        let error = format!("{:#}", run_on(text, options, folder.path()).unwrap_err());
        assert!(error.contains(cause), "{error}");
    }
    assert!(!folder.path().join("model.safetensors").exists());
    Ok(())
}
