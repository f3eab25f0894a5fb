//! CSV and Parquet, as people save them.

use super::*;
use tile_frame::CsvOptions;

const CLEAN: &str =
    "name,day,price,count,paid\nZoë,2024-03-01,1234.5,3,true\n\"Lee, Jo\",2024-12-25,,10,false\n";

fn read(bytes: impl AsRef<[u8]>, options: &CsvOptions) -> Result<RecordBatch> {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, bytes).unwrap();
    Frame::read_csv(&cpu(), &file, options)?.to_arrow()
}

fn clean() -> RecordBatch {
    use DataType::*;
    let columns = [
        ("name", Arc::new(StringArray::from(vec!["Zoë", "Lee, Jo"])) as ArrayRef),
        ("day", array(&Date32, "2024-03-01, 2024-12-25")),
        ("price", array(&Float64, "1234.5, null")),
        ("count", array(&Int64, "3, 10")),
        ("paid", array(&Boolean, "true, false")),
    ];
    RecordBatch::try_from_iter_with_nullable(columns.map(|(name, array)| (name, array, true)))
        .unwrap()
}

#[test]
fn harmless_spellings_give_the_clean_frame() {
    let utf16 =
        Vec::from_iter(format!("\u{FEFF}{CLEAN}").encode_utf16().flat_map(u16::to_le_bytes));
    let texts = [
        CLEAN.into(),
        format!("\u{FEFF}{CLEAN}"),
        CLEAN.replace('\n', "\r\n"),
        CLEAN.replace('\n', "\n\n"),
        CLEAN.replace('\n', ",\n"),
        CLEAN.trim_end().into(),
        CLEAN.replace("true", "TRUE"),
    ];
    for bytes in texts.map(String::into_bytes).into_iter().chain([utf16]) {
        assert_eq!(
            read(&bytes, &CsvOptions::default()).unwrap(),
            clean(),
            "{}",
            String::from_utf8_lossy(&bytes)
        );
    }
}

#[test]
fn other_spellings_name_the_option_that_reads_them() {
    let days = |a, b| CLEAN.replace("2024-03-01", a).replace("2024-12-25", b);
    type Case = (String, &'static str, fn(&mut CsvOptions));
    let cases: [Case; 15] = [
        (CLEAN.replace(',', ";").replace("Lee;", "Lee,"), "`separator`", |it| {
            it.separator = Some(b';')
        }),
        (CLEAN.replace(',', "\t").replace("Lee\t", "Lee,"), "`separator`", |it| {
            it.separator = Some(b'\t')
        }),
        (format!("Sales\n\n{CLEAN}"), "`skip_rows`", |it| it.skip_rows = 2),
        (format!("Sales,,,,\n{CLEAN}"), "`skip_rows`", |it| it.skip_rows = 1),
        (format!("{CLEAN},,,,\n"), "row 4 has only empty cells: set `skip_empty_rows`", |it| {
            it.skip_empty_rows = Some(true)
        }),
        (days("01/03/2024", "25/12/2024"), "`date_format`", |it| {
            it.date_format = Some("%d/%m/%Y".into())
        }),
        (days("1 Mar 2024", "25 Dec 2024"), "`date_format`", |it| {
            it.date_format = Some("%d %b %Y".into())
        }),
        (CLEAN.replace("1234.5", "\"1234,5\""), "`decimal_comma`", |it| it.decimal_comma = true),
        (CLEAN.replace("1234.5", "\"1,234.5\""), "`thousands`", |it| it.thousands = Some(',')),
        (CLEAN.replace(",,", ",NA,"), "`null_values`", |it| it.null_values = vec!["NA".into()]),
        (CLEAN.replace(",3", ", 3"), "`trim`", |it| it.trim = Some(true)),
        (CLEAN.replace("Zoë", "Zoë "), "`trim`", |it| it.trim = Some(true)),
        (format!("Sales,,,,\n,,,,\n{CLEAN}"), "`skip_rows`", |it| it.skip_rows = 2),
        (CLEAN.replace("name", " name"), "`trim`", |it| it.trim = Some(true)),
        (CLEAN.replace('ë', "\u{1}"), "`encoding`", |it| {
            it.encoding = Some("windows-1252".into())
        }),
    ];
    for (text, option, set) in cases {
        let bytes = Vec::from_iter(text.bytes().map(|it| if it == 1 { 0xEB } else { it }));
        let mut options = CsvOptions::default();
        says(read(&bytes, &options), &[option]);
        set(&mut options);
        assert_eq!(read(&bytes, &options).unwrap(), clean(), "{text}");
    }
}

#[test]
fn no_cell_is_silently_changed() {
    let usual = CsvOptions::default();
    let typed = |dtype| CsvOptions { dtypes: vec![("x".into(), dtype)], ..usual.clone() };
    says(read("1,2\n3,4\n", &usual), &["`has_header`"]);
    assert_eq!(
        read("1,2\n3,4\n", &CsvOptions { has_header: Some(false), ..usual.clone() })
            .unwrap()
            .num_rows(),
        2
    );
    assert_eq!(read("zip\n01234\n", &usual).unwrap().column(0), &array(&DataType::Utf8, "01234"));
    says(read("x\n99999999999999999999\n", &usual), &["`dtypes`"]);
    says(read("x\n1.255\n", &typed(DataType::Decimal64(9, 2))), &["row 2", "`1.255`"]);
    says(read("x\n2024-03-01 12:00:00\n", &typed(DataType::Date32)), &["row 2"]);
    says(read("x\n2024-03-01 12:00:00\n2024-03-01 12:00:00+02:00\n", &usual), &["row 3"]);
    let seconds = DataType::Timestamp(tile_frame::arrow_schema::TimeUnit::Second, None);
    says(read("x\n2024-03-01 12:00:00.5\n", &typed(seconds)), &["row 2"]);
    let zoned = read("x\n2024-03-01T12:00:00.25+02:00\n", &usual).unwrap();
    assert_eq!(cells(Frame::from_arrow(&cpu(), &zoned)), ["2024-03-01T10:00:00.250Z"]);
    says(read("y\n1\n", &typed(DataType::Int8)), &["`dtypes` names `x`"]);
    says(read("x\n\"1,5\"\n", &CsvOptions { thousands: Some(','), ..usual.clone() }), &["`1,5`"]);
    says(
        read("x\n1.234\n", &CsvOptions { decimal_comma: true, ..usual.clone() }),
        &["`thousands`"],
    );
    says(read("x,x\n1,2\n", &usual), &["two columns are named `x`"]);
    let late = format!("x\n{}1.5\n", "1\n".repeat(20_000));
    says(
        read(late, &CsvOptions { infer_rows: 10, ..usual.clone() }),
        &["row 20002", "`1.5`", "Int64"],
    );
    assert_eq!(read("a,b\n", &usual).unwrap().num_rows(), 0);
}

#[test]
fn files_are_written_and_read_back() {
    let folder = tempfile::tempdir().unwrap();
    let [csv, parquet] = ["a.csv", "a.parquet"].map(|it| folder.path().join(it));
    Frame::from_arrow(&cpu(), &clean()).unwrap().write_csv(&csv).unwrap();
    assert_eq!(std::fs::read_to_string(&csv).unwrap(), CLEAN);
    for batch in [columns::every_type(), columns::every_type().slice(0, 0)] {
        Frame::from_arrow(&cpu(), &batch).unwrap().write_parquet(&parquet).unwrap();
        assert_eq!(Frame::read_parquet(&cpu(), &parquet).unwrap().to_arrow().unwrap(), batch);
    }
    says(
        Frame::from_arrow(&cpu(), &clean()).unwrap().write_csv(folder.path().join("no/a.csv")),
        &["cannot write", "a.csv"],
    );
}

#[test]
fn a_file_that_is_cut_off_or_missing_is_an_error() {
    let (usual, file) = (CsvOptions::default(), tempfile::NamedTempFile::new().unwrap());
    says(read(&CLEAN[..CLEAN.len() - 10], &usual), &["cut off"]);
    says(read("", &usual), &["it is empty"]);
    says(Frame::read_csv(&cpu(), "missing.csv", &usual), &["cannot read missing.csv"]);
    Frame::from_arrow(&cpu(), &clean()).unwrap().write_parquet(&file).unwrap();
    let whole = std::fs::read(&file).unwrap();
    for len in (0..whole.len()).step_by(97) {
        std::fs::write(&file, &whole[..len]).unwrap();
        says(Frame::read_parquet(&cpu(), &file), &["cut off"]);
    }
}

#[test]
fn a_damaged_parquet_file_never_panics() {
    let file = tempfile::NamedTempFile::new().unwrap();
    Frame::from_arrow(&cpu(), &clean()).unwrap().write_parquet(&file).unwrap();
    let (whole, mut errors) = (std::fs::read(&file).unwrap(), 0);
    for at in 0..whole.len() {
        let mut damaged = whole.clone();
        damaged[at] ^= 0x55;
        std::fs::write(&file, damaged).unwrap();
        errors += usize::from(Frame::read_parquet(&cpu(), &file).is_err());
    }
    assert!(errors > whole.len() / 4, "{errors} of {}", whole.len());
}
