# The usual tools of bioinformatics, with pip, conda, R and compilers to install others.
FROM python:3.12-slim-bookworm

RUN apt-get update \
    && apt-get install -y --no-install-recommends \
        build-essential curl file git jq less pigz procps unzip wget xz-utils \
        libbz2-dev libcurl4-openssl-dev liblzma-dev libssl-dev libxml2-dev zlib1g-dev \
        bcftools bedtools bowtie2 bwa fastp hisat2 hmmer kallisto mafft minimap2 ncbi-blast+ \
        ncbi-entrez-direct salmon samtools seqkit seqtk subread tabix vcftools \
        r-base-dev r-bioc-deseq2 r-bioc-edger r-bioc-limma r-cran-biocmanager r-cran-data.table \
    && rm -rf /var/lib/apt/lists/* \
    && (command -v python || ln -s "$(command -v python3)" /usr/local/bin/python)

ENV PIP_BREAK_SYSTEM_PACKAGES=1
COPY requirements.txt install_conda.py /tmp/
RUN python3 -m pip install --no-cache-dir --requirement /tmp/requirements.txt \
    && python3 /tmp/install_conda.py /opt/conda \
    && printf 'channels: [conda-forge, bioconda]\nalways_yes: true\n' > /opt/conda/.condarc \
    && rm -rf /tmp/* /root/.cache

ENV PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin:/opt/conda/bin
WORKDIR /app
