//! Reads a table, cleans it, fits a linear regression, and plots predicted against true values.

mod features;

use anyhow::{Context, Result, bail, ensure};
use clap::Parser;
use std::path::PathBuf;
use std::process::ExitCode;
use tile::Device;
use tile_apps::Plot;
use tile_frame::estimators::{
    LinearRegression, Split, mean_absolute_error, r2_score, train_test_split,
};
use tile_frame::{CsvOptions, DataType, Frame, Scan};

const TEST_SHARE: f64 = 0.2;
const MIN_ROWS: usize = 5;
const MAX_DOTS: usize = 2000;

/// Fits one column of a CSV or Parquet file to the others, and tests that on a fifth of the rows.
#[derive(Parser)]
#[command(name = "fit")]
struct Args {
    /// The table. It is Parquet if it ends in .parquet or .pq, and else CSV
    file: PathBuf,
    /// The column to predict
    #[arg(long, value_name = "COLUMN")]
    target: String,
    /// The seed that picks the rows of the test
    #[arg(long, default_value_t = 0)]
    seed: u64,
    /// The folder for fit.svg
    #[arg(long, value_name = "DIR", default_value = "target/fit")]
    out: PathBuf,
    #[command(flatten, next_help_heading = "CSV")]
    csv: Csv,
}

#[derive(clap::Args)]
struct Csv {
    /// What stands between cells: a character, or `tab`
    #[arg(long, value_parser = separator)]
    separator: Option<u8>,
    /// Whether the first row has the columns' names
    #[arg(long)]
    has_header: Option<bool>,
    /// The lines before the header
    #[arg(long, value_name = "N", default_value_t = 0)]
    skip_rows: usize,
    /// Whether spaces around a cell are left out
    #[arg(long, default_value_t = true, action = clap::ArgAction::Set)]
    trim: bool,
    /// What means a missing value, besides an empty cell
    #[arg(long, value_name = "TEXT", default_values = ["NA", "N/A", "NULL", "null"], allow_hyphen_values = true)]
    null_values: Vec<String>,
    /// Numbers are written as 1,5
    #[arg(long)]
    decimal_comma: bool,
    /// What stands between a number's thousands
    #[arg(long, value_name = "CHARACTER")]
    thousands: Option<char>,
    /// How dates are written, such as %d/%m/%Y
    #[arg(long, value_name = "FORMAT")]
    date_format: Option<String>,
    /// A column's type, such as zip=Utf8 or price=Float64
    #[arg(long, value_name = "COLUMN=TYPE", value_parser = dtype)]
    dtypes: Vec<(String, DataType)>,
    /// The rows from which the other columns' types are inferred
    #[arg(long, value_name = "N", default_value_t = 1_000_000)]
    infer_rows: usize,
    /// The file's encoding, such as windows-1252
    #[arg(long)]
    encoding: Option<String>,
}

fn separator(text: &str) -> Result<u8> {
    match text.as_bytes() {
        b"tab" | b"\\t" => Ok(b'\t'),
        &[byte] => Ok(byte),
        _ => bail!("it must be one ASCII character, or `tab`"),
    }
}

fn dtype(text: &str) -> Result<(String, DataType)> {
    let (name, dtype) = text.rsplit_once('=').context("it must have the form COLUMN=TYPE")?;
    Ok((name.into(), dtype.parse()?))
}

fn main() -> ExitCode {
    let args = Args::parse();
    tile_apps::finish(Device::best().map_err(Into::into).and_then(|dev| run(&dev, &args).map(drop)))
}

fn read(dev: &Device, Args { file, csv, .. }: &Args) -> Result<Frame> {
    if file.extension().is_some_and(|it| it.eq_ignore_ascii_case("parquet") || it == "pq") {
        let schema = Scan::parquet(dev, file).schema()?;
        let (held, others): (Vec<_>, Vec<_>) =
            schema.fields().iter().partition(|it| Frame::holds(it.data_type()));
        for field in others {
            println!("`{}`: left out, as it holds {}", field.name(), field.data_type());
        }
        return Ok(Scan::parquet(dev, file).select(held.iter().map(|it| it.name())).collect()?);
    }
    let options = CsvOptions {
        separator: csv.separator,
        has_header: csv.has_header,
        skip_rows: csv.skip_rows,
        skip_empty_rows: Some(true),
        trim: Some(csv.trim),
        null_values: csv.null_values.clone(),
        decimal_comma: csv.decimal_comma,
        thousands: csv.thousands,
        date_format: csv.date_format.clone(),
        dtypes: csv.dtypes.clone(),
        infer_rows: csv.infer_rows,
        encoding: csv.encoding.clone(),
    };
    Frame::read_csv(dev, file, &options).map_err(|error| match error.to_string().contains('`') {
        true => anyhow::anyhow!("{error}\nEach such option is a flag: see --help."),
        false => error.into(),
    })
}

/// Gives the share of the test's variance that is explained.
fn run(dev: &Device, args: &Args) -> Result<f64> {
    let (table, target) = (read(dev, args)?, args.target.as_str());
    println!("{table}");
    let dtype = table.select([target])?.schema().field(0).data_type().clone();
    ensure!(
        features::is_number(&dtype),
        "the target `{target}` must hold numbers, and holds {dtype}"
    );
    let known =
        table.with_columns([features::finite(target, &dtype)])?.drop_nulls(&[target])?.collect()?;
    let rows = known.height()?;
    ensure!(
        rows >= MIN_ROWS,
        "a fit needs {MIN_ROWS} rows with a value of `{target}`, and there are {rows}"
    );
    println!("{rows} of {} rows have a value of `{target}`", table.height()?);

    let mut columns = Vec::new();
    for field in known.schema().fields().iter().filter(|it| it.name() != target) {
        let (features, note) = features::of_column(&known, field.name(), field.data_type())?;
        note.inspect(|note| println!("`{}`: {note}", field.name()));
        columns.extend(features);
    }
    ensure!(!columns.is_empty(), "no other column can predict `{target}`");
    let features = known.select(columns)?;
    let (x, y) =
        (features.to_array::<f64>(&features.names())?, known.to_array::<f64>(&[target])?.flatten());

    let Split { x_train, x_test, y_train, y_test } =
        train_test_split(&x, &y, TEST_SHARE, args.seed)?;
    let model = LinearRegression.fit(&x_train, &y_train)?;
    println!("\n{:>14.6e}  intercept", model.intercept);
    for (coefficient, name) in model.coef.to_vec()?.iter().zip(features.names()) {
        println!("{coefficient:>14.6e}  {name}");
    }
    let predicted = model.predict(&x_test)?;
    let (r2, error) = (r2_score(&y_test, &predicted)?, mean_absolute_error(&y_test, &predicted)?);
    println!("\non {} rows of the test: R² {r2:.4}, mean absolute error {error:.4}", y_test.len());

    let dots = Vec::from_iter(y_test.to_vec()?.into_iter().zip(predicted.to_vec()?).take(MAX_DOTS));
    let lines =
        vec![("exact", [y_test.min().item()?, y_test.max().item()?].map(|it| (it, it)).into())];
    let (path, title) = (args.out.join("fit.svg"), target.replace(char::is_control, " "));
    tile_apps::make_folder(&args.out)?;
    Plot::save(&[Plot { title: &title, axes: ["true", "predicted"], lines, dots }], &path)?;
    println!("wrote {}", path.display());
    Ok(r2)
}

#[test]
fn an_untidy_table_is_fitted_and_drawn() -> Result<()> {
    let (dev, folder) = (Device::best()?, tempfile::tempdir()?);
    let mut text = String::from("name,area,town,built,empty,price <€>\n,,,,,\n");
    for at in 0..100 {
        let (area, town, day) = (30 + at * 7 % 90, ["north", "south", "west"][at % 3], 1 + at % 28);
        let price =
            if at == 5 { "NA".into() } else { (3 * area + 50 * (at % 3) + day).to_string() };
        text += &format!("house {at}, {area},{town},2020-02-{day:02},,{price}\n");
    }
    let (csv, parquet) = (folder.path().join("houses.csv"), folder.path().join("houses.parquet"));
    std::fs::write(&csv, text)?;
    let args = |file: &PathBuf, target: &str| {
        let words = [
            "fit",
            file.to_str().unwrap(),
            "--target",
            target,
            "--out",
            folder.path().to_str().unwrap(),
        ];
        Args::parse_from(words)
    };
    read(&dev, &args(&csv, ""))?.write_parquet(&parquet)?;
    for file in [&csv, &parquet] {
        assert!(run(&dev, &args(file, "price <€>"))? > 1.0 - 1e-9);
    }
    let svg = std::fs::read_to_string(folder.path().join("fit.svg"))?;
    assert!(svg.contains("price &lt;€&gt;") && svg.matches("<circle").count() == 20);
    for (target, cause) in [("cost", "no column `cost`"), ("town", "must hold numbers")] {
        assert!(format!("{:#}", run(&dev, &args(&csv, target)).unwrap_err()).contains(cause));
    }
    Ok(())
}
